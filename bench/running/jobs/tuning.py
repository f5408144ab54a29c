"""Selection among a forecaster's candidate settings on validation windows. No test window is used."""

import time
from dataclasses import dataclass, replace
from itertools import zip_longest

from bench.data.task import Task
from bench.running.jobs.cache_keys import compute_scoring_key
from bench.running.jobs.fit import (
    FitJob,
    TrainingResult,
    build_failure_result,
    compute_source_digests,
    load_or_train,
    open_fit_cache,
)
from bench.running.jobs.fit_summary import sanitise_summary
from bench.scoring.evaluation import compute_tuning_score, create_predictor
from bench.scoring.predictor import DivergedForecastError
from bench.scoring.run_result import RunResult, RunRow, Trial


@dataclass(frozen=True)
class TuningResult:
    """The job of the selected candidate, and the trials that selected it."""

    job: FitJob
    training: TrainingResult | None = None
    """The selected candidate's fit; None without tuning, or if its trial was cached or ran in another process."""
    trial_rows: tuple[RunRow, ...] = ()
    trials: tuple[Trial, ...] = ()

    def apply_trial_costs(self, result: RunResult) -> RunResult:
        """Return `result` with the trials, and with their total fit time, trial count and step count."""
        if not self.trial_rows:
            return result
        run = replace(
            result.run,
            fit_s=sum(row.fit_s or 0 for row in self.trial_rows),
            trials=sum(row.trials or 1 for row in self.trial_rows),
            steps=sum(row.steps or 0 for row in self.trial_rows),
        )
        return replace(result, run=run, trials=self.trials)


def select_candidate(job: FitJob, task: Task) -> TuningResult:
    """Return the candidate of `job` with the lowest validation score on `task`; the first one wins a tie.

    Candidates that fail are skipped. If all fail, the first error is raised.
    """
    if not job.spec.candidates:
        return TuningResult(job)
    trial_rows, trials = [], []
    best_result = None
    best_score = float("inf")
    first_error = None
    for candidate, finished_row in zip_longest(job.spec.candidates, job.finished_trials):
        candidate_job = replace(job, spec=candidate)
        start_time = time.perf_counter()
        training = None
        try:
            if finished_row and finished_row.status == "ok":
                row = finished_row
            else:
                row, training = run_trial(candidate_job, task)
        except (Exception, SystemExit) as error:
            row = replace(build_failure_result(error, candidate).run, fit_s=time.perf_counter() - start_time)
            first_error = first_error or error
        settings = {name: candidate.settings[name] for name in job.spec.tune}
        trial_rows.append(row)
        trials.append(Trial(settings, row.validation_score, row.fit_s, row.reason))
        if row.validation_score is not None and row.validation_score < best_score:
            best_result = TuningResult(replace(candidate_job, refit=False), training)
            best_score = row.validation_score
    if best_result is None:
        assert first_error
        raise first_error
    return replace(best_result, trial_rows=tuple(trial_rows), trials=tuple(trials))


def run_trial(job: FitJob, task: Task) -> tuple[RunRow, TrainingResult | None]:
    """Return a row with the validation score and cost of `job` on `task`, and the fit, or None if the row is cached."""
    key = compute_scoring_key(task, "validation", job.scoring.rank_by, job.scoring.member_count)
    is_cacheable = job.scoring.is_cacheable or not job.scoring.rank_by
    with open_fit_cache(job, task) as cache_entry:
        if is_cacheable and (cached_result := cache_entry.read_result(key)):
            return cached_result.run, None
        training = load_or_train(job, task, cache_entry)
        start_time = time.perf_counter()
        predictor = create_predictor(training.forecaster, task, job.spec.is_builtin)
        score = compute_tuning_score(predictor, task, job.load_scoring_config())
        if score is None:
            raise DivergedForecastError("the forecaster has no score on the validation windows")
        summary, _ = sanitise_summary(training.forecaster.summary)
        trial_seconds = training.fit_seconds + time.perf_counter() - start_time
        row = RunRow(validation_score=score, fit_s=trial_seconds, trials=summary.trials, steps=summary.steps)
        if is_cacheable:
            cache_entry.store_result(key, RunResult(row), compute_source_digests(job.spec))
        return row, training
