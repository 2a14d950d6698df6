"""git ckpt as a library. The command line and the terminal UI are built on it.

    with api.open(".") as workspace:
        workspace.save("start")
        report = workspace.restore("start")

Methods are named after the commands, and the attributes of their results after the keys that `--json` prints.
Failures raise `CkptError`. Nothing here prints, exits, changes directory or the umask, or handles a signal.

Every command loads this package, so its modules import the core's larger parts only in the methods that use them.
"""

from git_ckpt.api.base import Ask, OnHint, Path
from git_ckpt.api.base import OnWarning as OnWarning
from git_ckpt.api.bisecting import Bisected as Bisected
from git_ckpt.api.bisecting import BisectingMethods
from git_ckpt.api.bisecting import Trial as Trial
from git_ckpt.api.blaming import Blame as Blame
from git_ckpt.api.blaming import BlamedCommit as BlamedCommit
from git_ckpt.api.blaming import BlamedLine as BlamedLine
from git_ckpt.api.blaming import BlamingMethods
from git_ckpt.api.blaming import EntryRange as EntryRange
from git_ckpt.api.browsing import BrowsingMethods
from git_ckpt.api.browsing import ForkPlan as ForkPlan
from git_ckpt.api.browsing import NameKind as NameKind
from git_ckpt.api.budget_status import BudgetStatus as BudgetStatus
from git_ckpt.api.budget_status import DroppedCheckpoints as DroppedCheckpoints
from git_ckpt.api.budget_status import ThinnedPath as ThinnedPath
from git_ckpt.api.children import CannotRunError as CannotRunError
from git_ckpt.api.children import Child as Child
from git_ckpt.api.children import Exit as Exit
from git_ckpt.api.children import Runner, run_and_wait
from git_ckpt.api.diffs import Change as Change
from git_ckpt.api.diffs import Database as Database
from git_ckpt.api.diffs import Diff as Diff
from git_ckpt.api.diffs import Format as Format
from git_ckpt.api.diffs import SchemaChange as SchemaChange
from git_ckpt.api.diffs import TableChange as TableChange
from git_ckpt.api.effects import Compensation as Compensation
from git_ckpt.api.effects import EffectMethods
from git_ckpt.api.effects import Explanation as Explanation
from git_ckpt.api.effects import HeldCommand as HeldCommand
from git_ckpt.api.effects import HeldSetting as HeldSetting
from git_ckpt.api.effects import PredictedEffect as PredictedEffect
from git_ckpt.api.effects import StandingEffect as StandingEffect
from git_ckpt.api.effects import Trust as Trust
from git_ckpt.api.entries import ChangedRef as ChangedRef
from git_ckpt.api.entries import Effect as Effect
from git_ckpt.api.entries import Entry as Entry
from git_ckpt.api.entries import EntryEffect as EntryEffect
from git_ckpt.api.entries import EntrySummary as EntrySummary
from git_ckpt.api.entries import Gap as Gap
from git_ckpt.api.entries import OutsideFile as OutsideFile
from git_ckpt.api.for_agents import AgentDiff as AgentDiff
from git_ckpt.api.for_agents import AgentOverview as AgentOverview
from git_ckpt.api.for_agents import AgentSave as AgentSave
from git_ckpt.api.for_agents import AgentScope as AgentScope
from git_ckpt.api.for_agents import AgentWorkspace as AgentWorkspace
from git_ckpt.api.for_agents import Step as Step
from git_ckpt.api.forks import Fork as Fork
from git_ckpt.api.forks import ForkMethods
from git_ckpt.api.hunks import Hunk as Hunk
from git_ckpt.api.hunks import HunkMethods
from git_ckpt.api.logs import SOURCES as SOURCES
from git_ckpt.api.logs import LogMethods
from git_ckpt.api.logs import LogOptions as LogOptions
from git_ckpt.api.maintenance import Collected as Collected
from git_ckpt.api.maintenance import Damage as Damage
from git_ckpt.api.maintenance import Diagnosis as Diagnosis
from git_ckpt.api.maintenance import Finding as Finding
from git_ckpt.api.maintenance import MaintenanceMethods
from git_ckpt.api.maintenance import Purged as Purged
from git_ckpt.api.maintenance import Remains as Remains
from git_ckpt.api.maintenance import Removed as Removed
from git_ckpt.api.maintenance import Verified as Verified
from git_ckpt.api.recording import CallDeniedError as CallDeniedError
from git_ckpt.api.recording import Recording as Recording
from git_ckpt.api.recording import RecordingMethods
from git_ckpt.api.recording import Turn as Turn
from git_ckpt.api.recovering import RecoveringMethods
from git_ckpt.api.recovering import Spare as Spare
from git_ckpt.api.restoring import ComparedState as ComparedState
from git_ckpt.api.restoring import Conversation as Conversation
from git_ckpt.api.restoring import Heads as Heads
from git_ckpt.api.restoring import OtherWorktree as OtherWorktree
from git_ckpt.api.restoring import Process as Process
from git_ckpt.api.restoring import Report as Report
from git_ckpt.api.restoring import RestoredPath as RestoredPath
from git_ckpt.api.restoring import RestoredRef as RestoredRef
from git_ckpt.api.restoring import RestoreGap as RestoreGap
from git_ckpt.api.results import Result as Result
from git_ckpt.api.results import to_json as to_json
from git_ckpt.api.reviewing import ReviewingMethods
from git_ckpt.api.reviewing import Shown as Shown
from git_ckpt.api.reviewing import ShownFile as ShownFile
from git_ckpt.api.reviewing import is_time as is_time
from git_ckpt.api.running import Ran as Ran
from git_ckpt.api.running import RanIsolated as RanIsolated
from git_ckpt.api.running import RunningMethods
from git_ckpt.api.saving import CapturedState as CapturedState
from git_ckpt.api.saving import Contents as Contents
from git_ckpt.api.saving import Covered as Covered
from git_ckpt.api.saving import Dropped as Dropped
from git_ckpt.api.saving import NewSave as NewSave
from git_ckpt.api.saving import PathScope as PathScope
from git_ckpt.api.saving import Root as Root
from git_ckpt.api.saving import Saved as Saved
from git_ckpt.api.saving import SavedEntry as SavedEntry
from git_ckpt.api.saving import SavingMethods
from git_ckpt.api.saving import Scope as Scope
from git_ckpt.api.saving import TierScope as TierScope
from git_ckpt.api.setup import DaemonStatus as DaemonStatus
from git_ckpt.api.setup import DaemonStopped as DaemonStopped
from git_ckpt.api.setup import Enabled as Enabled
from git_ckpt.api.setup import Installed as Installed
from git_ckpt.api.setup import Registered as Registered
from git_ckpt.api.setup import SetupMethods
from git_ckpt.api.setup import agents as agents
from git_ckpt.api.setup import editors as editors
from git_ckpt.api.setup import vscode_programs as vscode_programs
from git_ckpt.api.sharing import DeletedFromRemote as DeletedFromRemote
from git_ckpt.api.sharing import Fetched as Fetched
from git_ckpt.api.sharing import FetchedItem as FetchedItem
from git_ckpt.api.sharing import LeftOut as LeftOut
from git_ckpt.api.sharing import Promoted as Promoted
from git_ckpt.api.sharing import Pushed as Pushed
from git_ckpt.api.sharing import PushedItem as PushedItem
from git_ckpt.api.sharing import SharingMethods
from git_ckpt.api.sides_status import SidesStatus as SidesStatus
from git_ckpt.api.spare_status import SpareStatus as SpareStatus
from git_ckpt.api.status import AgentStatus as AgentStatus
from git_ckpt.api.status import BriefStatus as BriefStatus
from git_ckpt.api.status import EditorStatus as EditorStatus
from git_ckpt.api.status import RecordingStatus as RecordingStatus
from git_ckpt.api.status import RunningEntry as RunningEntry
from git_ckpt.api.status import Status as Status
from git_ckpt.api.status import StatusMethods
from git_ckpt.api.status import UndoPreview as UndoPreview
from git_ckpt.api.tasks import Check as Check
from git_ckpt.api.tasks import ComparedCheck as ComparedCheck
from git_ckpt.api.tasks import DroppedTask as DroppedTask
from git_ckpt.api.tasks import Task as Task
from git_ckpt.api.tasks import TaskChange as TaskChange
from git_ckpt.api.tasks import TaskMethods
from git_ckpt.api.tasks import TaskRevision as TaskRevision
from git_ckpt.errors import CkptError as CkptError
from git_ckpt.errors import DamageError as DamageError
from git_ckpt.errors import NewerFormatError as NewerFormatError
from git_ckpt.errors import NothingToUndoError as NothingToUndoError
from git_ckpt.errors import UnclearUndoError as UnclearUndoError
from git_ckpt.errors import UsageError as UsageError
from git_ckpt.git.repository import NoWorkspaceError as NoWorkspaceError
from git_ckpt.store.store import Progress as Progress


class Workspace(
    StatusMethods,
    SavingMethods,
    RecoveringMethods,
    LogMethods,
    ReviewingMethods,
    BlamingMethods,
    HunkMethods,
    BrowsingMethods,
    RunningMethods,
    BisectingMethods,
    RecordingMethods,
    EffectMethods,
    TaskMethods,
    ForkMethods,
    SharingMethods,
    MaintenanceMethods,
    SetupMethods,
):
    """One worktree with its checkpoints and journal. Use it in a `with`, and from one thread."""

    def __enter__(self) -> "Workspace":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def open(
    path: Path = ".",
    *,
    progress: Progress | None = None,
    on_warning: OnWarning | None = None,
    on_hint: OnHint | None = None,
    ask: Ask | None = None,
    runner: Runner = run_and_wait,
) -> Workspace:
    """The workspace that holds the directory `path`. If there is none, the first method that needs one says so.

    `progress(label, done, total)` is told of long work; `total` is 0 if it is not known. `on_warning(message, hints)`
    and `on_hint(hint)` get what the command line would print as warnings and hints. `ask(question)` answers for a
    person at the gate; without it, a command that needs approval is held. `runner(child)` runs a program to its end.
    """
    return Workspace(path, progress=progress, on_warning=on_warning, on_hint=on_hint, ask=ask, runner=runner)
