"""What the sandbox tests share."""

import json
import uuid

import psutil

from pi_bridge.testing import Call

TOOLS = ["read", "bash", "edit", "write", "grep", "find", "ls"]


def obey(request):
    """A script whose model makes the tool calls that the last prompt spells out."""
    last = request.messages[-1]
    if last["role"] == "user" and isinstance(last["content"], str) and last["content"].startswith("[["):
        return [Call(name, arguments) for name, arguments in json.loads(last["content"])]
    return "Done."


def order(name, **arguments):
    return json.dumps([[name, arguments]])


def use(session, name, **arguments):
    """Have the agent call one tool, and return the result event."""
    (result,) = (event for event in session.send(order(name, **arguments)) if event.type == "tool_result")
    return result


def sleeper():
    """A command that lasts, and that no other test runs."""
    return f"sleep 600.{uuid.uuid4().int % 10**12}"


def running(command):
    """The processes on this machine, in any sandbox, whose command line this is."""
    words = command.split()
    return [process for process in psutil.process_iter(["cmdline"]) if process.info["cmdline"] == words]
