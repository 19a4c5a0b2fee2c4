/** What the adapters share: a shell command, as a model's tool runs it. */
import type { Sandbox } from "./sandbox.js";
import type { ExecOptions, ExecResult } from "./types.js";

const MAX_DENIAL_LINES = 20;

export const COMMAND_TIMEOUT = 600;

export interface ToolOptions {
  /** Seconds for each command: 600 by default. */
  commandTimeout?: number;
  /** The program that runs a command, with -c: bash by default. */
  shell?: string;
}

/** Both streams go to one pipe, which keeps their order. */
export function runTool(
  sandbox: Sandbox,
  command: string,
  { shell = "bash", commandTimeout = COMMAND_TIMEOUT }: ToolOptions,
  options: ExecOptions,
): Promise<ExecResult> {
  const merged = ["sh", "-c", 'exec "$@" 2>&1', "sh", shell, "-c", "--", command];
  return sandbox.exec(merged, { ...options, timeout: commandTimeout });
}

/**
 * A model takes a denial that it is not told of for a fault of the network. fwctl writes one to the
 * program's standard error, but that may have been redirected or cut.
 */
export function withRemarks(output: string, result: ExecResult): string {
  const messages = new Set(result.denials.map(({ message }) => message));
  const denials = [...messages].filter((message) => !output.includes(message));
  const remarks = denials.slice(0, MAX_DENIAL_LINES);
  if (denials.length > remarks.length) remarks.push("more was denied");
  if (result.timedOut) remarks.push("the command ran out of time, and was ended");

  // Standard error has only fwctl's own words, since the command's went to the output.
  const added = result.stderr + remarks.map((remark) => `fwctl: ${remark}\n`).join("");
  return added && output && !output.endsWith("\n") ? `${output}\n${added}` : output + added;
}
