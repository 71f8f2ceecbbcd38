"""Measures one row: finds each peer's best setting in short trials, and then lets the programs take turns."""

import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing
from dataclasses import dataclass, replace

from contestants import MeasurementError, Peer, Task
from report import Result

QUALIFYING_SHARE = 0.75  # Of the best peer's rate in the trials.


def note(text: str) -> None:
    print(text, file=sys.stderr, flush=True)


@dataclass
class Race:
    key: str
    result: Result
    task: Task  # Of the peers.
    peers: list[Peer]
    measure_ours: Callable[[], float]
    measure_bandwidth: Callable[[], float]
    prepare: Callable[[], None]  # Called before each run of a program.

    def trial(self, peer: Peer, setting: str, runs: int) -> float:
        best = 0.0
        try:
            for _ in range(runs):
                self.prepare()
                best = max(best, *peer.rates(setting, replace(self.task, work=self.task.work.shortened), 1))
        except MeasurementError as error:
            note(f"{self.key}: {error}")
            if best == 0:
                self.result.trial_failures[self.result.name(peer.name, setting)] = error.outcome
        note(f"{self.key}, trial: {self.result.name(peer.name, setting)} {self.result.figure([best])}")
        return best

    def try_settings(self, peer: Peer, runs: int) -> dict[str, float]:
        """Changes one option at a time, and keeps each change that gains."""
        rates: dict[str, float] = {}

        def rate(options: list[str]) -> float:
            setting = " ".join(filter(None, options))
            if setting not in rates:
                rates[setting] = self.trial(peer, setting, runs)
            return rates[setting]

        choices = peer.choices(self.task)
        best = [options[0] for options in choices]
        rate(best)
        for index, options in enumerate(choices):
            best = max(([*best[:index], option, *best[index + 1 :]] for option in options), key=rate)
        return rates

    def contenders(self) -> list[str]:
        """The peers that run the next round."""
        result = self.result
        if not result.ours:
            rates = {program: max(trials.values()) for program, trials in result.trials.items()}
            least = QUALIFYING_SHARE * max(rates.values(), default=0)
            return [program for program, rate in rates.items() if rate > 0 and rate >= least]
        if self.task.work.is_slow and result.best_peer is not None:
            return [result.best_peer]
        return list(result.peers)

    def rounds(self, count: int, trial_runs: int) -> Iterator[None]:
        """Goes on until the result has `count` rounds, and yields whenever it is worth saving."""
        result = self.result
        for peer in self.peers:
            if peer.name not in result.trials:
                result.trials[peer.name] = self.try_settings(peer, trial_runs)
                yield
        while len(result.ours) < count:
            yield from self.take_turns(count)

    def take_turns(self, count: int) -> Iterator[None]:
        """Ends early if a peer fails. The rounds then start again without that setting."""
        result = self.result
        with ExitStack() as stack:
            measures = {"aprhost": self.measure_ours}
            for peer in self.peers:
                peer_rates = peer.rates(result.setting(peer.name), self.task, count)
                measures[peer.name] = stack.enter_context(closing(peer_rates)).__next__
            for number in range(len(result.ours), count):
                rates, bandwidths = {}, []
                for program in ["aprhost", *self.contenders()][:: -1 if number % 2 else 1]:
                    self.prepare()
                    try:
                        rates[program] = measures[program]()
                    except MeasurementError as error:
                        if program == "aprhost":
                            raise
                        note(f"{self.key}: {error}")
                        result.withdraw(program, error.outcome)
                        yield
                        return
                    if program == "aprhost" and result.step_bytes:
                        bandwidths.append(self.measure_bandwidth())
                figures = ", ".join(f"{program} {result.figure([rate])}" for program, rate in rates.items())
                note(f"{self.key}, round {number + 1}: {figures}")
                result.ours.append(rates.pop("aprhost"))
                result.bandwidths += bandwidths
                for program, rate in rates.items():
                    result.peers.setdefault(program, []).append(rate)
                yield
