/** What the OpenAI Agents SDK's shell, file, skill and memory tools ask of a sandbox. */
import { constants, open, readdir, realpath } from "node:fs/promises";
import { join, resolve } from "node:path";

import { applyDiff, type Editor, type ToolOutputImage } from "@openai/agents";
import {
  type ExecCommandArgs,
  type ExposedPortEndpoint,
  getRecordedExposedPortEndpoint,
  type ListDirectoryArgs,
  Manifest,
  type MaterializeEntryArgs,
  Permissions,
  type ReadFileArgs,
  recordExposedPortEndpoint,
  type SandboxDirectoryEntry,
  type SandboxSession,
  type SandboxSessionState,
  SandboxUnsupportedFeatureError,
  SandboxWorkspaceReadNotFoundError,
  type ViewImageArgs,
} from "@openai/agents/sandbox";

import { FileError, FwctlError } from "./errors.js";
import type { Sandbox } from "./sandbox.js";
import { COMMAND_TIMEOUT, runTool, type ToolOptions, withRemarks } from "./tool.js";

const MAX_TOKENS = 10_000;
const CHARACTERS_PER_TOKEN = 4;
const MAX_IMAGE = 10 << 20;

// Each format's first bytes, in hexadecimal.
const IMAGES = [
  ["image/png", /^89504e47/],
  ["image/jpeg", /^ffd8ff/],
  ["image/gif", /^47494638/],
  ["image/webp", /^52494646.{8}57454250/],
] as const;

export function unsupported(what: string): Error {
  return new SandboxUnsupportedFeatureError(`fwctl does not support ${what}`);
}

function refuseUser(runAs: string | undefined): void {
  if (runAs) throw unsupported("runAs");
}

/** The two ends of a stream, since a failure is usually told last. */
class Excerpt {
  readonly #half: number;
  #head = "";
  #tail = "";
  #length = 0;

  constructor(size: number) {
    this.#half = Math.ceil(size / 2);
  }

  add(text: string): void {
    const room = this.#half - this.#head.length;
    this.#head += text.slice(0, room);
    this.#tail = (this.#tail + text.slice(room)).slice(-this.#half);
    this.#length += text.length;
  }

  toString(): string {
    const lost = this.#length - this.#head.length - this.#tail.length;
    const gap = lost > 0 ? `\n[${lost} characters left out]\n` : "";
    return Buffer.from(this.#head + gap + this.#tail).toString(); // mends a split surrogate pair
  }
}

export class FwctlSandboxSession implements SandboxSession {
  readonly sandbox: Sandbox;
  state: SandboxSessionState;
  readonly #options: ToolOptions;
  readonly #deadline: { timeout: number };

  constructor(sandbox: Sandbox, options: ToolOptions = {}) {
    this.sandbox = sandbox;
    this.state = { manifest: new Manifest({ root: sandbox.workspace }), sandboxId: sandbox.id };
    this.#options = options;
    this.#deadline = { timeout: options.commandTimeout ?? COMMAND_TIMEOUT };
  }

  /** The framework hides an exception's message from the model, which could mend its call. */
  async execCommand(args: ExecCommandArgs): Promise<string> {
    refuseUser(args.runAs);
    if (args.tty) return "fwctl: this sandbox has no tty; run the command without one";
    try {
      return await this.#execCommand(args);
    } catch (error) {
      if (error instanceof FwctlError) return `fwctl: ${error.message}`;
      throw error;
    }
  }

  async #execCommand(args: ExecCommandArgs): Promise<string> {
    const tokens = Math.min(args.maxOutputTokens ?? MAX_TOKENS, 100 * MAX_TOKENS);
    const output = new Excerpt(tokens * CHARACTERS_PER_TOKEN);
    const options = { ...this.#options, shell: args.shell ?? this.#options.shell };
    const start = performance.now();
    const result = await runTool(this.sandbox, args.cmd, options, {
      cwd: resolve(this.sandbox.workspace, args.workdir ?? "."),
      env: this.state.environment,
      onStdout: (text) => output.add(text),
    });
    // The layout that the framework's own clients use, and that its memory tools parse.
    return [
      `Wall time: ${((performance.now() - start) / 1000).toFixed(4)} seconds`,
      `Process exited with code ${result.exitCode}`,
      "Output:",
      withRemarks(output.toString(), result),
    ].join("\n");
  }

  createEditor(runAs?: string): Editor {
    refuseUser(runAs);
    return {
      createFile: async ({ path, diff }) => {
        if (await this.pathExists(path)) throw new FileError(path, "File exists");
        await this.sandbox.write(path, applyDiff("", diff, "create"), this.#deadline);
      },
      updateFile: async ({ path, diff, moveTo }) => {
        const decoder = new TextDecoder("utf-8", { fatal: true, ignoreBOM: true });
        const text = applyDiff(decoder.decode(await this.readFile({ path })), diff);
        // Moved and not made anew, so that it keeps its mode.
        const move = '[ "$1" -ef "$2" ] || { mkdir -p -- "$(dirname -- "$2")" && mv -T -- "$@"; }';
        if (moveTo) await this.#must("sh", "-c", move, "sh", path, moveTo);
        await this.sandbox.write(moveTo || path, text, this.#deadline);
      },
      deleteFile: async ({ path }) => void (await this.#must("rm", "--", path)),
    };
  }

  async viewImage(args: ViewImageArgs): Promise<ToolOutputImage> {
    refuseUser(args.runAs);
    const data = await this.sandbox.read(args.path, { ...this.#deadline, maxBytes: MAX_IMAGE });
    const [mediaType] = IMAGES.find(([, start]) => start.test(data.toString("hex", 0, 12))) ?? [];
    if (!mediaType) throw new FwctlError(`${args.path} is not a PNG, JPEG, GIF or WebP image`);
    return { type: "image", image: { data: new Uint8Array(data), mediaType } };
  }

  /** The framework's `maxBytes` asks for the head of a longer file. */
  async readFile({ path, runAs, maxBytes }: ReadFileArgs): Promise<Uint8Array> {
    refuseUser(runAs);
    try {
      return (await this.sandbox.read(path, this.#deadline)).subarray(0, maxBytes);
    } catch (error) {
      const isAbsent = error instanceof FileError && error.code === "ENOENT";
      throw isAbsent ? new SandboxWorkspaceReadNotFoundError(error.message) : error;
    }
  }

  async listDir({ path, runAs }: ListDirectoryArgs): Promise<SandboxDirectoryEntry[]> {
    refuseUser(runAs);
    const folder = `${resolve(this.sandbox.workspace, path)}/`;
    const found = await this.#must(
      "find", folder, "-mindepth", "1", "-maxdepth", "1", "-printf", "%y%f\\0",
    );
    return found.split("\0").filter(Boolean).map((line) => ({
      name: line.slice(1),
      path: join(path, line.slice(1)),
      type: line[0] === "f" ? "file" : line[0] === "d" ? "dir" : "other",
    }));
  }

  pathExists(path: string, runAs?: string): Promise<boolean> {
    return this.#test("-e", path, runAs);
  }

  directoryExists(path: string, runAs?: string): Promise<boolean> {
    return this.#test("-d", path, runAs);
  }

  async materializeEntry({ path, entry, runAs }: MaterializeEntryArgs): Promise<void> {
    refuseUser(runAs);
    if (entry.group) throw unsupported("an entry's group");
    if (entry.type === "file") {
      await this.sandbox.write(path, entry.content, this.#deadline);
    } else if (entry.type === "dir") {
      await this.#must("mkdir", "-p", "--", path || ".");
      for (const [name, child] of Object.entries(entry.children ?? {})) {
        await this.materializeEntry({ path: join(path, name), entry: child });
      }
    } else if (entry.type === "local_file" || entry.type === "local_dir") {
      await this.#copyIn(entry.src, path || ".");
    } else {
      throw unsupported(`entries of the type ${entry.type}`);
    }
    if (entry.permissions !== undefined) {
      const mode = new Permissions(entry.permissions).toMode() & 0o1777;
      await this.#must("chmod", "--", mode.toString(8), path || ".");
    }
  }

  async resolveExposedPort(port: number): Promise<ExposedPortEndpoint> {
    const known = getRecordedExposedPortEndpoint(this.state, port);
    if (known) return known;
    const endpoint = { host: "127.0.0.1", port: await this.sandbox.publish(port) };
    return recordExposedPortEndpoint(this.state, endpoint, port);
  }

  close(): Promise<void> {
    return this.sandbox.close();
  }

  /**
   * Copies from the host, and only from this process's folder or a grant. The workload may be able
   * to write there, so no link is followed, and the place that is checked is that of the open file.
   */
  async #copyIn(source: string, path: string): Promise<void> {
    const file = await open(source, constants.O_NOFOLLOW | constants.O_NONBLOCK);
    try {
      const opened = `/proc/self/fd/${file.fd}`;
      const real = await realpath(opened);
      const grants = this.state.manifest.extraPathGrants.map((grant) => grant.path);
      const roots = await Promise.all([".", ...grants].map((root) => realpath(root)));
      if (!roots.some((root) => `${real}/`.startsWith(join(root, "/")))) {
        throw new FwctlError(`${real} is outside the current folder; add it to extraPathGrants`);
      }
      const status = await file.stat();
      if (status.isDirectory()) {
        const names = await readdir(opened);
        await this.#must("mkdir", "-p", "--", path);
        for (const name of names) await this.#copyIn(join(real, name), join(path, name));
      } else if (status.isFile()) {
        // Read whole first, since the source may be the very file that is written.
        await this.sandbox.write(path, await file.readFile(), this.#deadline);
        if (status.mode & 0o100) await this.#must("chmod", "--", "+x", path);
      } else {
        throw new FwctlError(`${real} is neither a file nor a folder`);
      }
    } finally {
      await file.close();
    }
  }

  async #test(flag: string, path: string, runAs?: string): Promise<boolean> {
    refuseUser(runAs);
    return (await this.sandbox.exec(["test", flag, path || "."], this.#deadline)).exitCode === 0;
  }

  async #must(...command: string[]): Promise<string> {
    const result = await this.sandbox.exec(command, this.#deadline);
    if (result.exitCode !== 0 || result.truncated) {
      throw new FwctlError(result.stderr.trim() || `${command[0]} did not finish`);
    }
    return result.stdout;
  }
}
