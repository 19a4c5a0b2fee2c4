/** Variables to set. `true` passes this process's value, and keeps it off fwctl's command line. */
export type Environment = Readonly<Record<string, string | true>>;

export interface ConnectOptions {
  /** The program. The default is $FWCTL, or else `fwctl` on PATH. */
  fwctl?: string;
}

/** Each is the flag of `fwctl run` with the same name, unless it says otherwise. */
export interface SandboxOptions extends ConnectOptions {
  allow?: readonly string[];
  deny?: readonly string[];
  use?: readonly string[];
  policy?: string;
  workspace?: "write" | "review" | "read" | "overlay";
  /** The folder that is the workspace. Relative paths in the other options start there. */
  cwd?: string;
  name?: string;
  env?: Environment;
  read?: readonly string[];
  write?: readonly string[];
  /** The life of the whole sandbox, in seconds. */
  timeout?: number;
  trace?: boolean;
  /** With "vm", commands run under a kernel of their own. The next three are for that guest. */
  isolation?: "namespaces" | "vm";
  root?: boolean;
  kernel?: string;
  accel?: "kvm" | "tcg";
  /** Lets the sandbox outlive `close()` and this process. */
  keep?: boolean;
  /** More flags for `fwctl run`. */
  flags?: readonly string[];
}

export type Input = string | Uint8Array | AsyncIterable<string | Uint8Array>;

/** `text` never splits a character, so it may lag behind `bytes`. */
export type OutputListener = (text: string, bytes: Buffer) => void;

export interface Deadline {
  /** In seconds. Ends the command and all that it started. */
  timeout?: number;
  /** Ends them too, and rejects with the signal's reason. */
  signal?: AbortSignal;
}

export interface ExecOptions extends Deadline {
  input?: Input;
  cwd?: string;
  env?: Environment;
  /** How many bytes of each stream the result keeps: 16 MiB by default. Listeners get them all. */
  maxOutput?: number;
  onStdout?: OutputListener;
  onStderr?: OutputListener;
  onDenial?: (denial: Denial) => void;
}

export interface ReadOptions extends Deadline {
  /** A larger file is an error. The default is 256 MiB. */
  maxBytes?: number;
}

export interface Denial {
  host?: string;
  port?: number;
  /** As in the audit log. */
  reason: string;
  /** What was denied and how to allow it, in words. */
  message: string;
  program?: string;
  pid?: number;
  exec?: number;
}

export interface ExecResult {
  exitCode: number;
  stdout: string;
  stderr: string;
  stdoutBytes: Buffer;
  stderrBytes: Buffer;
  timedOut: boolean;
  /** Whether a stream went past `maxOutput`. */
  truncated: boolean;
  /** The first 1,000. */
  denials: Denial[];
}

export interface ApplyOptions {
  /** Only these, from the workspace. A protected path is applied only if it is named. */
  paths?: readonly string[];
  /** Overwrites files that also changed outside. */
  force?: boolean;
}
