"""Devices that only sleep, for measuring what the driver and the search cost. Ray plays no part."""

import hashlib
import math
import pickle
import time
from concurrent.futures import Future
from contextlib import nullcontext
from dataclasses import replace

from autotune.kernels.api import prepare
from autotune.measure.hosting import Line
from autotune.measure.pools import Pool, Processor
from autotune.measure.workload import Measurement, Status
from autotune.search import candidates
from autotune.search_spaces.choosers import MovesChooser
from autotune.search_spaces.space import Space
from examples import matmul


class StandIns:
    """Devices, and their timers. Every candidate is one real matmul's, with other knobs."""

    is_starting = False

    def __init__(self, count, seconds):
        _, call = prepare(matmul.matmul, matmul.inputs(512))
        self.target = replace(call.target("cpu"), device="stand-in")
        self.model = candidates.drawn(Space(call.program, self.target.cpu), self.target, {})
        self.listed = [Processor(str(n), "device", self.target) for n in range(count)]
        self.seconds, self.trials = seconds, 0

    def processors(self, target, emulate):
        return self.listed

    def lease(self, processor):
        return nullcontext(Pool(self.target, self, self.submit, 3, host=self.host))

    def host(self, function, order):
        """The search stays on the driver."""

    def submit(self, function, space, target, wanted):
        result = {} if function is candidates.described else self.model
        if function in (candidates.drawn, candidates.previewed):
            knobs = {knob.name: MovesChooser(wanted).pick(knob) for knob in self.model.offered}
            digest = hashlib.md5(repr(knobs).encode()).hexdigest()
            result = replace(result, knobs=knobs, digest=digest)
        if function is candidates.previewed:
            result = candidates.Preview(result.offered, result.knobs, result.features)
        future = Future()
        future.set_result(result)
        return future

    def measure(self, binary, best, deadline, rival):
        time.sleep(self.seconds)
        self.trials += 1
        return Measurement(Status.OK, (0.5 + 0.4 * math.sin(self.trials),))

    def retime(self, binaries, budget, deadline):
        return [Measurement(Status.OK, (0.1,)) for _ in binaries]

    def load(self, workload, deadline):
        return 1.0

    def facts(self, *_, **__):
        return {}

    peaks = allow = ask_for = facts


class Recorder(StandIns):
    """Hosts real searches, and keeps what the latest asked of the driver, with its CPU time before each."""

    def host(self, function, order):
        line, pool = Line(), Pool(self.target, self, self.submit, 3)
        self.requests = []
        line.start(lambda: function(order, pool, self, line))

        def exchange(answer):
            began = time.perf_counter()
            request = line.exchange(answer)
            self.requests.append((time.perf_counter() - began, pickle.dumps(request)))
            return request

        return exchange


class Replayers(StandIns):
    """Each job's node repeats a recorded search's requests, so that two cores can play hundreds of nodes.

    A node is idle for as long as the recorded search thought between its trials.
    """

    def __init__(self, count, seconds, requests):
        super().__init__(count, seconds)
        stores = [pickle.loads(data).name == "study.add_row" for _, data in requests]
        first = stores.index(True)
        self.script = [
            (thought * (n > first) + seconds * is_trial, is_trial, data)
            for n, ((thought, data), is_trial) in enumerate(zip(requests, stores, strict=True))
        ]

    def host(self, function, order):
        pickle.dumps(order)
        script, free_since = iter(self.script), None

        def exchange(answer):
            nonlocal free_since
            pickle.dumps(answer)
            seconds, is_trial, data = next(script)
            # After a request that it need not wait for, the node went on at once.
            time.sleep(max(seconds - (time.monotonic() - free_since if free_since else 0), 0))
            self.trials += is_trial
            request = pickle.loads(data)
            free_since = None if request.is_awaited else time.monotonic()
            return request

        return exchange
