/** One `fwctl exec`. */
import { StringDecoder } from "node:string_decoder";

import { FwctlError } from "./errors.js";
import { duration, refuseUnknown, secrets, toFlags, variables } from "./flags.js";
import { failure, type Program } from "./program.js";
import type { Denial, ExecOptions, ExecResult, OutputListener } from "./types.js";

const MAX_OUTPUT = 16 << 20;
const MAX_DENIALS = 1000;
const MAX_COMPLAINT = 4096;

type Ending =
  | { event: "exit"; exit_code: number; timed_out: boolean }
  | { event: "error"; message: string };
type Status = Ending | { event: "ready" } | ({ event: "denial" } & Denial);

/** Keeps the head of a stream, and passes all of it to a listener. */
class Capture {
  truncated = false;
  readonly #chunks: Buffer[] = [];
  readonly #decoder = new StringDecoder();
  readonly #listener?: OutputListener;
  #room: number;

  constructor(room: number, listener?: OutputListener) {
    this.#room = room;
    this.#listener = listener;
  }

  add(bytes: Buffer): void {
    const kept = bytes.subarray(0, this.#room);
    if (kept.length > 0) this.#chunks.push(kept);
    this.#room -= kept.length;
    this.truncated ||= kept.length < bytes.length;
    this.#listener?.(this.#decoder.write(bytes), bytes);
  }

  end(): Buffer {
    const rest = this.#decoder.end();
    if (rest) this.#listener?.(rest, Buffer.alloc(0));
    return Buffer.concat(this.#chunks);
  }
}

export async function exec(
  program: Program,
  id: string,
  command: string | readonly string[],
  options: ExecOptions,
): Promise<ExecResult> {
  const {
    input, signal, timeout, cwd, env, maxOutput = MAX_OUTPUT, onStdout, onStderr, onDenial, ...rest
  } = options;
  refuseUnknown(rest);
  if (!(maxOutput >= 0)) throw new FwctlError(`maxOutput is ${maxOutput}; give a number of bytes`);
  const words = typeof command === "string" ? ["sh", "-c", "--", command] : command;
  if (words.length === 0) throw new FwctlError("the command is empty");

  const flags = toFlags({ cwd, env: variables(env), timeout: duration(timeout) });
  const stdout = new Capture(maxOutput, onStdout);
  const stderr = new Capture(maxOutput, onStderr);
  // A mistake in the flags is told only on standard error, whatever `maxOutput` is.
  const complaint = new Capture(MAX_COMPLAINT);
  const denials: Denial[] = [];
  let hasStarted = false;
  let ending: Ending | undefined;

  await program.stream(["exec", "--quiet", "--status-fd=3", ...flags, id, "--", ...words], {
    env: secrets(env),
    input,
    signal,
    onStdout: (bytes) => stdout.add(bytes),
    onStderr(bytes) {
      complaint.add(bytes);
      stderr.add(bytes);
    },
    onStatus(line) {
      const status = JSON.parse(line) as Status;
      if (status.event === "denial") {
        const { event: _, ...denial } = status;
        if (denials.length < MAX_DENIALS) denials.push(denial);
        onDenial?.(denial);
      } else if (status.event === "ready") {
        hasStarted = true;
      } else if (status.event === "exit" || status.event === "error") {
        ending = status;
      }
    },
  });
  if (!ending) throw failure(hasStarted ? "`fwctl exec` was killed" : complaint.end().toString());
  if (ending.event === "error") throw failure(ending.message);

  const [stdoutBytes, stderrBytes] = [stdout.end(), stderr.end()];
  return {
    exitCode: ending.exit_code,
    // Decoded on demand, since bytes can be longer than the longest string.
    get stdout() {
      return stdoutBytes.toString();
    },
    get stderr() {
      return stderrBytes.toString();
    },
    stdoutBytes,
    stderrBytes,
    timedOut: ending.timed_out,
    truncated: stdout.truncated || stderr.truncated,
    denials,
  };
}
