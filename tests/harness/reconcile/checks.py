"""The reconciliation test, which each lab's file runs. docs/dev/testing.md describes it."""

from tests.harness.reconcile import programs
from tests.harness.reconcile.trial import kind_of
from tests.harness.system.doctor import agreed_accounting

#: The least share of figures that must be exact: overall, and of each kind.
MOST, MOST_OF_A_KIND = 0.85, 0.5
#: The least share for unused memory, and for each memory figure where Slurm has no cgroups.
SOME = 0.3


class Checks:
    system = None

    def test_every_figure_is_right_or_a_true_floor_or_null(self, trial, verdicts):
        assert not verdicts.wrong, "\n".join(verdicts.wrong)
        for process in trial.site.processes:
            assert "Traceback" not in process.output, process.output

    def test_most_figures_are_exact(self, trial, verdicts):
        def least(kind):
            # A group's unused memory is a floor if the peak of any one of its jobs is.
            lossy = "memory" in kind.lower() if trial.loses_peaks else "unusedMemory" in kind
            return SOME if lossy else MOST_OF_A_KIND

        doubtful = [kind for kind in verdicts.counts if verdicts.exact_share(kind) <= least(kind)]
        assert not doubtful, f"{doubtful}\n{verdicts.table()}"
        assert verdicts.exact_share() > MOST, verdicts.table()

    def test_the_doctor_finds_no_difference_from_the_books(self, trial, verdicts):
        result = agreed_accounting(trial.site)
        ran = [entry for entry in trial.batch.accounting().values() if entry.attempts]
        attempts = sum(len(entry.attempts) for entry in ran)
        assert result["books"]["attempts"] == result["drmon"]["attempts"] == attempts
        assert result["books"]["slotTime"] == result["drmon"]["slotTime"] > 0

    def test_every_suggestion_can_be_pasted(self, trial, verdicts):
        """Takes `verdicts` so that the figures are checked before this test's own jobs run."""
        suggestions = [each for each in trial.report()["suggestions"] if each["directives"]]
        with_memory = set()
        for suggestion, (accounting, runs) in zip(
            suggestions, trial.resubmit(suggestions), strict=True
        ):
            name, limits, granted = (
                suggestion["jobName"],
                suggestion["limits"],
                accounting.sizes[-1],
            )
            print(name, *suggestion["directives"], *suggestion["notes"], sep="; ")
            assert granted.state == "COMPLETED", (suggestion, granted)
            if limits["wallclockLimit"]:
                assert granted.time_limit == limits["wallclockLimit"], (suggestion, granted)
            if limit := limits["memoryLimit"]:
                with_memory.add(kind_of(suggestion))
                assert not programs.killed_while_growing(runs), suggestion
                # Where nothing enforces the limit, a job that succeeded may still have passed it.
                assert programs.peak(runs) < limit, (suggestion, programs.peak(runs))
                assert limit <= granted.memory <= 1.1 * limit, (suggestion, granted)
        print(f"{len(suggestions)} suggestions were pasted")
        assert with_memory >= {kind.__name__ for kind in trial.to_advise}, suggestions
