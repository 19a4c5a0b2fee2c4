/** A sandbox backend for LangChain's deepagents. */
import {
  BaseSandbox,
  type ExecuteResponse,
  type FileDownloadResponse,
  type FileOperationError,
  type FileUploadResponse,
  type GrepResult,
  type LsResult,
  type ReadResult,
} from "deepagents";

import { FileError } from "./errors.js";
import type { Sandbox } from "./sandbox.js";
import { COMMAND_TIMEOUT, runTool, type ToolOptions, withRemarks } from "./tool.js";

export interface FwctlBackendOptions extends ToolOptions {
  /** How many bytes of a command's output are kept: 16 MiB by default. */
  maxOutput?: number;
}

const FILE_ERRORS: Partial<Record<FileError["code"], FileOperationError>> = {
  ENOENT: "file_not_found",
  EACCES: "permission_denied",
  EPERM: "permission_denied",
  EROFS: "permission_denied",
  EISDIR: "is_directory",
};

/** deepagents keeps files of its own in two folders at the root, which is read-only. */
function place(path: string): string {
  return /^\/(large_tool_results|conversation_history)(\/|$)/.test(path) ? `/tmp${path}` : path;
}

function fileError(error: unknown): FileOperationError {
  if (!(error instanceof FileError)) throw error;
  return FILE_ERRORS[error.code] ?? "invalid_path";
}

/** The base class builds the file tools on execute, uploadFiles and downloadFiles. */
export class FwctlBackend extends BaseSandbox {
  readonly id: string;
  readonly sandbox: Sandbox;
  readonly #options: FwctlBackendOptions;
  readonly #timeout: number;

  constructor(sandbox: Sandbox, options: FwctlBackendOptions = {}) {
    super();
    this.id = sandbox.id;
    this.sandbox = sandbox;
    this.#options = options;
    this.#timeout = options.commandTimeout ?? COMMAND_TIMEOUT;
  }

  async execute(command: string): Promise<ExecuteResponse> {
    const { maxOutput } = this.#options;
    const result = await runTool(this.sandbox, command, this.#options, { maxOutput });
    const { exitCode, truncated } = result;
    return { output: withRemarks(result.stdout, result), exitCode, truncated };
  }

  async uploadFiles(files: [string, Uint8Array][]): Promise<FileUploadResponse[]> {
    const responses: FileUploadResponse[] = [];
    for (const [path, content] of files) {
      const written = this.sandbox.write(place(path), content, { timeout: this.#timeout });
      responses.push({ path, error: await written.then(() => null, fileError) });
    }
    return responses;
  }

  async downloadFiles(paths: string[]): Promise<FileDownloadResponse[]> {
    const responses: FileDownloadResponse[] = [];
    for (const path of paths) {
      try {
        const content = await this.sandbox.read(place(path), { timeout: this.#timeout });
        responses.push({ path, content, error: null });
      } catch (error) {
        responses.push({ path, content: null, error: fileError(error) });
      }
    }
    return responses;
  }

  override read(path: string, offset?: number, limit?: number): Promise<ReadResult> {
    return super.read(place(path), offset, limit);
  }

  override ls(path: string): Promise<LsResult> {
    return super.ls(place(path));
  }

  override grep(
    pattern: string,
    path?: string,
    glob?: string | null,
    maxCount?: number | null,
  ): Promise<GrepResult> {
    return super.grep(pattern, path && place(path), glob, maxCount);
  }
}
