/** Runs the command line. */
import { spawn } from "node:child_process";
import { existsSync } from "node:fs";
import { resolve } from "node:path";
import { createInterface } from "node:readline";
import { Readable } from "node:stream";

import { FwctlError } from "./errors.js";
import type { Input } from "./types.js";

interface Setting {
  cwd?: string;
  /** Added to this process's. */
  env?: Record<string, string>;
}

interface Streams extends Setting {
  input?: Input;
  signal?: AbortSignal;
  onStdout: (bytes: Buffer) => void;
  onStderr: (bytes: Buffer) => void;
  /** Gets each line that is written to descriptor 3. */
  onStatus?: (line: string) => void;
}

export interface Outcome {
  ok: boolean;
  stdout: Buffer;
  stderr: string;
}

export interface Facts {
  id: string;
  log: string;
  workspace: string;
}

interface Status extends Facts {
  detached?: boolean;
  policy_files: string[];
}

/** `status` and `down` exit with 1 for this too. */
export function foundNone({ stderr }: Outcome): boolean {
  return /^fwctl: no (live )?sandbox of yours/m.test(stderr);
}

/** What fwctl said, a line at a time, without its name. */
export function messages(stderr: string): string[] {
  return stderr.split("\n").filter(Boolean).map((line) => line.replace(/^fwctl: /, ""));
}

export function failure(said: string): FwctlError {
  return new FwctlError(messages(said).join("\n") || "fwctl ended without saying why");
}

export function jsonLines<T>(output: Buffer): T[] {
  const lines = output.toString().split("\n");
  return lines.filter((line) => line.startsWith("{")).map((line) => JSON.parse(line) as T);
}

export class Program {
  readonly #path: string;

  constructor(path = process.env.FWCTL || "fwctl") {
    this.#path = path.includes("/") ? resolve(path) : path;
  }

  /** Resolves to whether fwctl exited with 0. An abort, or a listener that throws, kills it. */
  stream(args: readonly string[], streams: Streams): Promise<boolean> {
    const { cwd = "/", input = "", signal } = streams;
    const env = { ...process.env, ...streams.env };

    return new Promise((succeed, fail) => {
      signal?.throwIfAborted();
      const source = Readable.from(
        typeof input === "string" || input instanceof Uint8Array ? [input] : input,
      );
      const cannotRun = (cause: unknown) =>
        new FwctlError(
          existsSync(cwd) ? `cannot run ${this.#path}: ${String(cause)}` : `no folder ${cwd}`,
          { cause },
        );
      let child;
      try {
        child = spawn(this.#path, args, { cwd, env, stdio: ["pipe", "pipe", "pipe", "pipe"] });
      } catch (error) {
        throw cannotRun(error);
      }
      child.on("error", (error) => fail(cannotRun(error)));
      if (child.pid === undefined) return;

      let stopped: { reason: unknown } | undefined;
      const stop = (reason: unknown) => {
        stopped ??= { reason };
        child.kill("SIGKILL"); // any other signal would be passed on, and could be ignored
      };
      const abort = () => stop(signal?.reason);
      const guarded = <T>(listener?: (value: T) => void) => (value: T) => {
        try {
          if (!stopped) listener?.(value);
        } catch (error) {
          stop(error);
        }
      };

      signal?.addEventListener("abort", abort);
      child.stdin.on("error", () => {}); // a command need not read its input
      source.on("error", stop);
      source.on("data", guarded((chunk) => child.stdin.write(chunk) || source.pause()));
      child.stdin.on("drain", () => source.resume());
      source.on("end", () => stopped ?? child.stdin.end());
      child.stdout.on("data", guarded(streams.onStdout));
      child.stderr.on("data", guarded(streams.onStderr));
      createInterface(child.stdio[3] as Readable).on("line", guarded(streams.onStatus));
      child.on("close", (code) => {
        signal?.removeEventListener("abort", abort);
        source.destroy();
        if (stopped) fail(stopped.reason);
        else succeed(code === 0);
      });
    });
  }

  async attempt(args: readonly string[], setting?: Setting): Promise<Outcome> {
    const stdout: Buffer[] = [];
    const stderr: Buffer[] = [];
    const ok = await this.stream(args, {
      ...setting,
      onStdout: (bytes) => stdout.push(bytes),
      onStderr: (bytes) => stderr.push(bytes),
    });
    return { ok, stdout: Buffer.concat(stdout), stderr: Buffer.concat(stderr).toString() };
  }

  async run(args: readonly string[], setting?: Setting): Promise<Outcome> {
    const outcome = await this.attempt(args, setting);
    if (!outcome.ok) throw failure(outcome.stderr || outcome.stdout.toString());
    return outcome;
  }

  /** All live sandboxes, or those with this id or name. Throws if one may have been missed. */
  async live(...which: string[]): Promise<Status[]> {
    const outcome = await this.attempt(["status", "--json", "--", ...which]);
    const found = jsonLines<Status>(outcome.stdout).filter((status) => status.policy_files);
    const isWhole = outcome.ok || found.length > 0 || foundNone(outcome);
    if (!isWhole || outcome.stderr.includes("does not answer")) throw failure(outcome.stderr);
    return found;
  }
}
