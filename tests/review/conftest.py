import pytest

from git_ckpt import api


class Scene:
    """A project whose history is recorded in this process. Each step returns its entry's number."""

    def __init__(self, project, workspace):
        self.project, self.workspace = project, workspace

    def command(self, script):
        with self.workspace.record(script) as step:
            self.project.call("sh", "-ec", script)
        return step.id

    def write(self, path, content):
        with self.workspace.record(f"write {path}") as step:
            self.project.write(path, content)
        return step.id

    def edit(self, turn, path, content):
        with turn.tool("Edit", files=[path]) as call:
            self.project.write(path, content)
        return call.id

    def shell(self, turn, script):
        with turn.tool("Bash", command=script) as call:
            self.project.call("sh", "-ec", script)
        return call.id


@pytest.fixture
def scene(project):
    project.configure("[spare]\nenabled = false\n")
    with api.open(project.root) as workspace:
        yield Scene(project, workspace)
