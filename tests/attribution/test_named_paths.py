"""Where a workspace lies makes no difference to what a line is seen to write."""

import pytest

from git_ckpt.attribution.lines import conduct_of_line


@pytest.mark.parametrize("root", ["/home/project", "/dev/shm/project", "/dev/project"])
def test_a_redirection_into_the_workspace_is_a_write_and_one_to_a_device_is_not(root):
    assert b"one" in conduct_of_line("echo 1 >> one", root, root).targets
    assert conduct_of_line("cat one > /dev/null 2> /dev/stderr", root, root).only_reads


def test_a_linked_worktree_can_write_to_the_git_directory_of_the_main_one():
    assert conduct_of_line("rm ../main/.git/info/exclude", "/home/linked", "/home/linked").changes_git


@pytest.mark.parametrize("line", ["chmod -x one", "chmod +x one", "chmod -R -w one", "chmod --reference=two one"])
def test_a_mode_that_looks_like_an_option(line):
    assert b"one" in conduct_of_line(line, "/home/project", "/home/project").targets
