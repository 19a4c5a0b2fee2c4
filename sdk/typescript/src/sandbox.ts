import { dirname, resolve } from "node:path";

import { isAllowFile, makeAllowFile, removeAllowFile } from "./allow-file.js";
import { FileError, FwctlError } from "./errors.js";
import { exec } from "./exec.js";
import { duration, refuseUnknown, secrets, toFlags, variables } from "./flags.js";
import { type Facts, failure, foundNone, jsonLines, messages, Program } from "./program.js";
import type {
  ApplyOptions, ConnectOptions, Deadline, ExecOptions, ExecResult, Input, ReadOptions,
  SandboxOptions,
} from "./types.js";

const MAX_FILE = 256 << 20;

/** Between calls it holds no process or descriptor, so it does not keep Node alive. */
export class Sandbox implements AsyncDisposable {
  readonly id: string;
  /** The workspace's path, which is the same inside and outside. */
  readonly workspace: string;
  /** The audit log's path. */
  readonly log: string;
  /** What fwctl said at the start, at the end, and on `allow()` and `apply()`. */
  readonly notices: string[] = [];

  readonly #program: Program;
  readonly #allowFile?: string;
  #role: "owner" | "keeper" | "guest" = "guest";
  #stopping?: Promise<void>;
  #allowing: Promise<unknown> = Promise.resolve();

  private constructor(program: Program, facts: Facts, allowFile?: string) {
    this.id = facts.id;
    this.workspace = facts.workspace;
    this.log = facts.log;
    this.#program = program;
    this.#allowFile = allowFile;
  }

  /** Starts a sandbox, which ends with this process unless `keep` is set. */
  static async create(options: SandboxOptions = {}): Promise<Sandbox> {
    const {
      fwctl, cwd = ".", keep, flags = [], env, timeout,
      allow, deny, use, policy, workspace, name, read, write, trace,
      isolation, root, kernel, accel, ...rest
    } = options;
    refuseUnknown(rest);
    const given = toFlags({
      allow, deny, use, policy, workspace, name, read, write, trace, isolation, root, kernel, accel,
      env: variables(env),
      timeout: duration(timeout),
      owner: !keep && process.pid,
    });
    const program = new Program(fwctl);
    const allowFile = await makeAllowFile(program);
    try {
      const args = ["run", "--detach", "--status-fd=1", `--use=${allowFile}`, ...given, ...flags];
      const { stdout, stderr } = await program.run(args, { cwd: resolve(cwd), env: secrets(env) });
      const [ready] = jsonLines<Facts & { sandbox: string }>(stdout);
      if (!ready) throw failure(stderr);
      const sandbox = new Sandbox(program, { ...ready, id: ready.sandbox }, allowFile);
      sandbox.#role = keep ? "keeper" : "owner";
      sandbox.notices.push(...messages(stderr));
      return sandbox;
    } catch (error) {
      await removeAllowFile(allowFile);
      throw error;
    }
  }

  /** Finds a live sandbox by its id or name. Neither `close()` nor this process's end ends it. */
  static async connect(which: string, options: ConnectOptions = {}): Promise<Sandbox> {
    if (!which) throw new FwctlError("give a sandbox's id or name");
    const program = new Program(options.fwctl);
    const found = await program.live(which);
    const [status] = found;
    if (status?.detached === undefined) {
      throw new FwctlError(`${which} is not a live sandbox of \`fwctl run\``);
    }
    if (found.length > 1) {
      const ids = found.map(({ id }) => id).join(", ");
      throw new FwctlError(`several sandboxes are named ${which}; give one of the ids ${ids}`);
    }
    return new Sandbox(program, status, status.policy_files.find(isAllowFile));
  }

  /** Runs a program with its arguments, or a string with `sh -c`. */
  exec(command: string | readonly string[], options: ExecOptions = {}): Promise<ExecResult> {
    return exec(this.#program, this.id, command, options);
  }

  /** Writes a file from inside the sandbox, and makes the folders above it. */
  async write(path: string, content: Input, options: Deadline = {}): Promise<void> {
    const script = 'mkdir -p -- "$1" && exec cat >"$2"';
    await this.#onFile(path, ["sh", "-c", script, "sh", dirname(path), path], {
      ...options,
      input: content,
    });
  }

  /** Reads a file from inside the sandbox. */
  async read(path: string, options: ReadOptions = {}): Promise<Buffer> {
    const { maxBytes = MAX_FILE, ...deadline } = options;
    const command = ["head", "-c", `${maxBytes + 1}`, "--", path === "-" ? "./-" : path];
    const result = await this.#onFile(path, command, { ...deadline, maxOutput: Infinity });
    if (result.stdoutBytes.length > maxBytes) throw new FileError(path, "File too large");
    return result.stdoutBytes;
  }

  /** Opens a port of the sandbox on the host's loopback, and returns the host's. 0 picks one. */
  async publish(port: number, hostPort = 0): Promise<number> {
    const { stdout } = await this.#program.run(["publish", "--", this.id, `${hostPort}:${port}`]);
    return Number(stdout.toString());
  }

  /** Adds rules to this sandbox alone. They are in force when the promise resolves. */
  allow(...rules: string[]): Promise<void> {
    const done = this.#allowing.then(() => this.#allow(rules));
    this.#allowing = done.catch(() => {});
    return done;
  }

  /** The changes that wait, as a patch. `paths` start at the workspace. */
  async diff(paths: readonly string[] = []): Promise<string> {
    return (await this.diffBytes(paths)).toString();
  }

  /** As `diff()`, and exact for files that are not UTF-8. */
  async diffBytes(paths: readonly string[] = []): Promise<Buffer> {
    return (await this.#program.run(["diff", ...this.#selection(paths)])).stdout;
  }

  /** Writes the changes that wait to the real files. Ends a sandbox that this object started. */
  async apply({ paths = [], force, ...rest }: ApplyOptions = {}): Promise<void> {
    refuseUnknown(rest);
    await this.#stopIfOurs();
    await this.#tell(["apply", ...toFlags({ force }), ...this.#selection(paths)]);
  }

  /** Deletes the changes that wait. Ends a sandbox that this object started. */
  async discard(): Promise<void> {
    await this.#stopIfOurs();
    await this.#tell(["discard", this.id]);
  }

  /** What the log proves; throws unless it is whole. Ends a sandbox that this object started. */
  async verify(): Promise<string> {
    await this.#stopIfOurs();
    return (await this.#program.run(["verify", this.id])).stdout.toString();
  }

  /** Ends the sandbox, whoever started it, and seals its log. */
  stop(): Promise<void> {
    this.#stopping ??= this.#stop().catch((error: unknown) => {
      this.#stopping = undefined;
      throw error;
    });
    return this.#stopping;
  }

  /** Ends the sandbox if this object started it without `keep`. */
  async close(): Promise<void> {
    if (this.#role === "owner") await this.stop();
  }

  [Symbol.asyncDispose](): Promise<void> {
    return this.close();
  }

  async #stop(): Promise<void> {
    const outcome = await this.#program.attempt(["down", this.id]);
    if (!outcome.ok && !foundNone(outcome)) throw failure(outcome.stderr);
    const said = outcome.ok ? messages(outcome.stderr) : [];
    this.notices.push(...said.filter((line) => line !== `${this.id} is down`));
    await removeAllowFile(this.#allowFile);
  }

  async #stopIfOurs(): Promise<void> {
    if (this.#role !== "guest") await this.stop();
  }

  async #allow(rules: string[]): Promise<void> {
    if (!this.#allowFile) {
      throw new FwctlError(`no SDK started ${this.id}; add to its policy with \`fwctl allow\``);
    }
    if ((await this.#program.live(this.id)).length === 0) {
      throw new FwctlError(`${this.id} has ended`);
    }
    if (rules.length === 0) return;
    await this.#tell(["allow", `--policy=${this.#allowFile}`, "--", ...rules]);
  }

  async #tell(args: readonly string[]): Promise<void> {
    const { stdout, stderr } = await this.#program.run(args);
    this.notices.push(...messages(`${stdout.toString()}\n${stderr}`));
  }

  #selection(paths: readonly string[]): string[] {
    return paths.length > 0 ? [this.id, "--", ...paths] : [this.id];
  }

  async #onFile(path: string, command: string[], options: ExecOptions): Promise<ExecResult> {
    const result = await this.exec(command, { ...options, env: { LC_ALL: "C" } });
    if (result.timedOut) throw new FileError(path, "Timed out");
    if (result.exitCode !== 0) {
      throw new FileError(path, result.stderr.trim() || `exit code ${result.exitCode}`);
    }
    return result;
  }
}
