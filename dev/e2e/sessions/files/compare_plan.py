"""compare_plan.py PLAN KINDS COMMAND... runs the command, and waits until it has done what the plan in JSON says.

It then prints the changes. It fails if the objects of these kinds end in any other way.
"""

import json
import subprocess
import sys
import time

plan_file, kinds, *command = sys.argv[1:]


def objects():
    listed = json.loads(subprocess.check_output(["kubectl", "get", "-A", kinds, "-o", "json"]))
    return {(it["kind"], it["metadata"].get("namespace", ""), it["metadata"]["name"]): it for it in listed["items"]}


def content(it):
    metadata = it["metadata"]
    return it.get("spec"), it.get("data"), metadata.get("labels"), metadata.get("annotations")


def changes(before, after):
    found = {("deleted", *key) for key in before.keys() - after.keys()}
    for key, new in after.items():
        if key not in before:
            found.add(("created", *key))
        elif before[key]["metadata"]["uid"] != new["metadata"]["uid"]:
            found.add(("replaced", *key))
        elif content(before[key]) != content(new):
            found.add(("changed", *key))
    return found


def stays(holds, seconds):
    deadline = time.monotonic() + seconds
    while holds():
        if time.monotonic() > deadline:
            return True
    return False


with open(plan_file) as file:
    plan = json.load(file)
planned = {(it["action"], *(it["object"][field] or "" for field in ("kind", "namespace", "name"))) for it in plan["changes"]}
before = objects()
subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
stays(lambda: changes(before, objects()) != planned, 45)
# An operator tells nobody when it is done.
is_right = stays(lambda: changes(before, objects()) == planned, 3)
real = changes(before, objects())
assert is_right, f"only planned: {sorted(planned - real)}; only real: {sorted(real - planned)}"
for action, kind, _, name in sorted(real):
    print(action, kind, name)
