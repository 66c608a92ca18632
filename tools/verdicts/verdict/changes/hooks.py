"""Changes that add a Helm hook, or alter one."""

from random import Random

from ..objects import Json, main_container, pod_spec, pod_template, title
from ..parts import add_hook
from ..stack import HOOK, Stack
from .edits import Change, append, pick, set_request


def new_hook(stack: Stack, random: Random) -> tuple[Json, str]:
    """Adds a hook, and returns it with the words that describe it."""
    event = random.choice(["pre-upgrade", "post-upgrade"])
    return add_hook(stack, "verify", event), f"add a {event} hook"


def sound_hook(stack: Stack, random: Random) -> str:
    _, description = new_hook(stack, random)
    return description


def failing_hook(stack: Stack, random: Random) -> str:
    hook, description = new_hook(stack, random)
    pod_template(hook)["metadata"]["annotations"] = {"sim.skeg.dev/exit-code": "1"}
    return f"{description} that exits with 1"


def oversized_hook(stack: Stack, random: Random) -> str:
    hook, description = new_hook(stack, random)
    set_request(hook, "memory", "128Gi")
    return f"{description} that requests 128Gi"


def hook_with_new_secret(stack: Stack, random: Random) -> str:
    """A hook that runs before the upgrade cannot use what the upgrade creates."""
    hook, description = new_hook(stack, random)
    stack.add("Secret", "verifier", data={"token": "ZHVtbXk="})
    append(main_container(hook), "envFrom", {"secretRef": {"name": "verifier"}})
    return f"{description} that uses a new Secret"


def hook_with_new_account(stack: Stack, random: Random) -> str:
    hook, description = new_hook(stack, random)
    account = stack.add("ServiceAccount", "verifier")
    pod_spec(hook)["serviceAccountName"] = "verifier"
    if random.random() < 0.5:
        return f"{description} that uses a new service account"
    account["metadata"]["annotations"] = {HOOK: "pre-upgrade", f"{HOOK}-weight": "-1"}
    return f"{description} whose service account is an earlier hook"


def delete_policy(stack: Stack, random: Random) -> str:
    """The Job from the install is still there, and only one of the policies deletes it in time."""
    hook = pick(random, stack.hooks())
    policy = random.choice(["hook-succeeded", "before-hook-creation,hook-succeeded"])
    hook["metadata"]["annotations"][f"{HOOK}-delete-policy"] = policy
    return f"give the hook {title(hook)} the delete policy {policy}"


CHANGES: list[Change] = [sound_hook, failing_hook, oversized_hook, hook_with_new_secret, hook_with_new_account, delete_policy]
