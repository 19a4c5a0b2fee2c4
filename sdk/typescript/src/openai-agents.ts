/** A sandbox client for the OpenAI Agents SDK. */
import { realpathSync } from "node:fs";
import { resolve } from "node:path";

import {
  Manifest,
  normalizeSandboxClientCreateArgs,
  type SandboxClient,
  type SandboxClientCreateArgs,
  type SandboxSessionState,
} from "@openai/agents/sandbox";

import { FwctlSandboxSession, unsupported } from "./openai-session.js";
import { Sandbox } from "./sandbox.js";
import type { ToolOptions } from "./tool.js";
import type { SandboxOptions } from "./types.js";

export { FwctlSandboxSession };

// Mapped, since the framework wants a type that can be indexed.
export type FwctlClientOptions = {
  [Key in keyof (SandboxOptions & ToolOptions)]: (SandboxOptions & ToolOptions)[Key];
};

function checkManifest(manifest: Manifest, cwd: string): void {
  if (manifest.root !== new Manifest().root && manifest.root !== cwd) {
    throw unsupported(`the root ${manifest.root}, since the workspace keeps its path, ${cwd}`);
  }
  if (manifest.users.length + manifest.groups.length > 0) throw unsupported("users and groups");
  if (manifest.extraPathGrants.some(({ path, hostPath = path }) => hostPath !== path)) {
    throw unsupported("a grant whose hostPath differs from its path");
  }
}

function withRoot({ entries, environment, extraPathGrants }: Manifest, root: string): Manifest {
  return new Manifest({ root, entries, environment, extraPathGrants });
}

export class FwctlSandboxClient implements SandboxClient<FwctlClientOptions> {
  readonly backendId = "fwctl";
  // A stored run could name any sandbox, so only this process's live one is taken up again.
  readonly serializedSessionStateRequiresFreshCreation = true;
  readonly #options: FwctlClientOptions & { cwd: string };

  /** `cwd` has no default, since the manifest's entries are written there. */
  constructor(options: FwctlClientOptions & { cwd: string }) {
    if (!options?.cwd) throw new TypeError("give cwd, the folder that the agent works in");
    this.#options = options;
  }

  async create(
    args?: SandboxClientCreateArgs<FwctlClientOptions> | Manifest,
    manifestOptions?: FwctlClientOptions,
  ): Promise<FwctlSandboxSession> {
    const { manifest, options, snapshot } = normalizeSandboxClientCreateArgs(args, manifestOptions);
    const { commandTimeout, shell, ...settings } = { ...this.#options, ...options };
    checkManifest(manifest, resolve(settings.cwd));
    if (snapshot && snapshot.type !== "noop") throw unsupported("snapshots");

    const granted = (readOnly: boolean) =>
      manifest.extraPathGrants.filter((one) => one.readOnly === readOnly).map(({ path }) => path);
    const sandbox = await Sandbox.create({
      ...settings,
      read: [...(settings.read ?? []), ...granted(true)],
      write: [...(settings.write ?? []), ...granted(false)],
    });
    try {
      const session = new FwctlSandboxSession(sandbox, { commandTimeout, shell });
      session.state.manifest = withRoot(manifest, sandbox.workspace);
      session.state.environment = await manifest.resolveEnvironment();
      for (const [path, entry] of Object.entries(manifest.validatedEntries())) {
        await session.materializeEntry({ path, entry });
      }
      return session;
    } catch (error) {
      await sandbox.stop();
      throw error;
    }
  }

  /** With this and the next, a run that waits for an approval keeps its sandbox. */
  async serializeSessionState(state: SandboxSessionState): Promise<Record<string, unknown>> {
    return { sandboxId: state.sandboxId };
  }

  resolveTrustedManifestForResume(manifest: Manifest, options?: FwctlClientOptions): Manifest {
    return withRoot(manifest, realpathSync(options?.cwd ?? this.#options.cwd));
  }

  canPersistOwnedSessionState(): boolean {
    return false;
  }
}
