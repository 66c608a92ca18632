/** Starts throwaway clusters, and calls their control API. */

import { spawn } from "node:child_process";
import { once } from "node:events";
import { readFileSync } from "node:fs";
import type { IncomingMessage } from "node:http";
import { request } from "node:https";
import { createRequire } from "node:module";
import { dirname, join } from "node:path";
import { createInterface } from "node:readline";
import { json } from "node:stream/consumers";

export type Fault =
  | "conflict"
  | "too-many-requests"
  | "internal-error"
  | "lost-answer"
  | "restart"
  | "dropped-watch"
  | "late-watch"
  | "expired-watch";

/** The requests that a fault strikes. What is left out matches all, and `count` is 1. */
export interface Requests {
  verb?: string;
  resource?: string;
  namespace?: string;
  user?: string;
  count?: number;
}

interface TestKubeconfig {
  clusters: [{ cluster: { server: string; "certificate-authority-data": string } }];
  users: [{ user: { token: string } }];
}

// The command ends when its input closes, so the cluster never outlives this process.
const HOLD = ["sh", "-c", 'echo "$SKEG_TEST_KUBECONFIG"; exec cat'];

/** A throwaway cluster. */
export class Cluster {
  /** The path of the kubeconfig for the code under test. */
  readonly kubeconfig: string;
  /** The path of the kubeconfig for the test's own requests, which get no faults. */
  readonly testKubeconfig: string;
  readonly url: string;
  readonly #authority: Buffer;
  readonly #token: string;
  /** Ends the process. A fork has none of its own. */
  readonly #end?: () => Promise<unknown>;

  private constructor(testKubeconfig: string, end?: () => Promise<unknown>) {
    const config = JSON.parse(readFileSync(testKubeconfig, "utf8")) as TestKubeconfig;
    const { cluster } = config.clusters[0];
    this.kubeconfig = join(dirname(testKubeconfig), "kubeconfig");
    this.testKubeconfig = testKubeconfig;
    this.url = cluster.server;
    this.#authority = Buffer.from(cluster["certificate-authority-data"], "base64");
    this.#token = config.users[0].user.token;
    this.#end = end;
  }

  /** Starts a cluster with these flags of `skeg run`. Under `skeg run`, that one's flags count instead. */
  static async start(...flags: string[]): Promise<Cluster> {
    const enclosing = process.env.SKEG_TEST_KUBECONFIG;
    if (enclosing) {
      return new Cluster(enclosing).fork();
    }
    const program = createRequire(import.meta.url).resolve(`skeg-test-${process.platform}-${process.arch}/skeg`);
    const child = spawn(program, ["run", ...flags, "--", ...HOLD], { stdio: ["pipe", "pipe", "inherit"] });
    await once(child, "spawn");
    const exit = once(child, "exit");
    const end = (): Promise<unknown> => {
      child.stdin.end();
      return exit;
    };
    const first = await createInterface(child.stdout)[Symbol.asyncIterator]().next();
    if (first.done || !first.value) {
      await end();
      throw new Error("skeg did not start a throwaway cluster; see its standard error");
    }
    return new Cluster(first.value, end);
  }

  /** Starts another cluster with a checkpoint's objects, or with the present ones. */
  async fork(checkpoint?: string): Promise<Cluster> {
    const path = checkpoint === undefined ? "fork" : `${checkpointPath(checkpoint)}/fork`;
    const fork = await this.#call<{ testKubeconfig: string }>("POST", path);
    return new Cluster(fork.testKubeconfig);
  }

  /** Stops this cluster and its forks. */
  async stop(): Promise<void> {
    await (this.#end ? this.#end() : this.#call("POST", "stop"));
  }

  /** Saves the objects under a name. */
  async checkpoint(name: string): Promise<void> {
    await this.#call("PUT", checkpointPath(name));
  }

  /** Brings back the objects of a checkpoint. */
  async reset(name: string): Promise<void> {
    await this.#call("POST", `${checkpointPath(name)}/reset`);
  }

  /** Moves the clock forward by whole seconds. */
  async advanceClock(seconds: number): Promise<void> {
    await this.#call("POST", "clock", { seconds });
  }

  /** Makes the next matching requests go wrong. */
  async inject(fault: Fault, requests: Requests = {}): Promise<void> {
    await this.#call("POST", "faults", { fault, ...requests });
  }

  /** How many of the faults that were asked for have yet to happen. */
  async pendingFaults(): Promise<number> {
    return (await this.#call<{ pending: number }>("GET", "faults")).pending;
  }

  async #call<Answer>(method: string, path: string, body?: object): Promise<Answer> {
    const headers = { authorization: `Bearer ${this.#token}`, "content-type": "application/json" };
    const sent = request(`${this.url}/skeg/v1/${path}`, { method, headers, ca: this.#authority, agent: false });
    sent.end(body && JSON.stringify(body));
    const [response] = (await once(sent, "response")) as [IncomingMessage];
    const answer = await json(response);
    if (response.statusCode !== 200) {
      throw new Error((answer as { message: string }).message);
    }
    return answer as Answer;
  }
}

function checkpointPath(name: string): string {
  return `checkpoints/${encodeURIComponent(name)}`;
}
