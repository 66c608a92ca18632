import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { after, test } from "node:test";

import { Cluster } from "skeg-test";

function kubectl(cluster, ...words) {
  return execFileSync("kubectl", ["--kubeconfig", cluster.kubeconfig, ...words], { encoding: "utf8", stdio: "pipe" });
}

const create = (cluster, name) => kubectl(cluster, "create", "secret", "generic", name);
const names = (cluster) => kubectl(cluster, "get", "secrets", "-o", "jsonpath={.items[*].metadata.name}");

const base = await Cluster.start("--nodes=1");
after(() => base.stop());
create(base, "common");

async function ownCluster(t) {
  const cluster = await base.fork();
  t.after(() => cluster.stop());
  return cluster;
}

test("a fork has its own objects, and a reset undoes writes", async (t) => {
  const cluster = await ownCluster(t);
  await cluster.checkpoint("start");
  create(cluster, "one");
  assert.equal(names(cluster), "common one");
  assert.equal(names(base), "common");
  assert.equal(names(await cluster.fork("start")), "common");
  await cluster.reset("start");
  assert.equal(names(cluster), "common");
  await assert.rejects(cluster.reset("other"), /no checkpoint/);
});

test("a write whose answer is lost is made", async (t) => {
  const cluster = await ownCluster(t);
  await cluster.inject("lost-answer", { verb: "create", resource: "secrets" });
  assert.equal(await cluster.pendingFaults(), 1);
  assert.throws(() => create(cluster, "one"), /the answer was lost/);
  assert.equal(names(cluster), "common one");
});

test("the clock moves", async (t) => {
  const cluster = await ownCluster(t);
  await cluster.advanceClock(3600);
  create(cluster, "one");
  const created = kubectl(cluster, "get", "secret/one", "-o", "jsonpath={.metadata.creationTimestamp}");
  assert.ok(Date.parse(created) > Date.now() + 3000_000);
});

test("a bad flag is an error", async () => {
  await assert.rejects(Cluster.start("--no-such-flag"), /did not start/);
});
