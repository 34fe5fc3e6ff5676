"""The pools' true traffic. Outside a breach each keeps its objective with room to spare."""

import math

from tests.simulation.virtual_time import START_S

SLOTS = 16
SETTINGS = {
    "chat": {"max_replicas": 8},
    "embeddings": {"duration_p95_ms": 1000},
    "provider": {"quota_requests_per_minute": 165},
    "thin": {"min_replicas": 0},
}
_DAY_RPS = {"chat": 1.5, "embeddings": 1.0, "provider": 1.5, "thin": 0.03}
_NIGHT_RPS = 0.02  # a gateway that is wholly silent is meant to page, unless engines show that the pool is idle
_BREACH_STATUS = {"errors": "error", "rejections": "rejected"}
_REPLICA_START_S = 60


class Pool:
    def __init__(self, name, plan):
        self.name, self._plan, self._random = name, plan, plan.random(name)
        self._in_flight, self._count, self._until_s = [], 0, 0.0

    def skip_to(self, time_s):
        self._in_flight, self._until_s = [], time_s

    def requests(self, now_s):
        """Those that have ended since the last call, dated by the gateway's clock."""
        night_rps = 0 if self.name == "chat" else _NIGHT_RPS
        rate = night_rps + (_DAY_RPS[self.name] - night_rps) * self._plan.daylight(now_s)
        at_s, self._until_s = self._until_s, now_s
        while rate and (at_s := at_s + self._random.expovariate(rate)) < now_s:
            request = self._request(self._plan.breach(self.name, at_s))
            self._in_flight.append((at_s + request["duration_ms"] / 1000, request))
        ended = [each for each in self._in_flight if each[0] <= now_s]
        self._in_flight = [each for each in self._in_flight if each[0] > now_s]
        if self._plan.breach(self.name, now_s) == "silence":
            return []
        return [request | {"time": self._gateway_s(end_s)} for end_s, request in ended]

    def samples(self, now_s, host_s):
        """What a scraper would see of the engines, dated by Foreshock's clock."""
        if self.name != "chat" or self._plan.breach(self.name, now_s) == "silence":
            return []
        replicas = self._replicas(now_s)
        serving = [name for name, state in replicas.items() if state == "serving"]
        samples = []
        for name, state in replicas.items():
            sample = {"type": "engine", "time": host_s, "pool": self.name, "source": "vllm", "state": state}
            sample |= {"replica": f"chat-{name}", "version": f"v{name // 2}"}
            if state == "serving":
                held = [request for _, request in self._in_flight[serving.index(name) :: len(serving)]]
                tokens = sum(each["input_tokens"] + each["output_tokens"] / 2 for each in held)
                sample |= {"running": min(len(held), SLOTS), "waiting": max(0, len(held) - SLOTS), "max_running": SLOTS}
                sample |= {"kv_tokens": 100_000, "kv_usage": min(1, tokens / 100_000)}
            samples.append(sample)
        return samples

    def _replicas(self, now_s):
        """In a rolling update each of the two replicas goes once its successor serves."""
        updates_s = [each.start_s for each in self._plan.faults if each.kind == "rolling_update"]
        starts_s = [-math.inf] * 2 + [start_s + turn * _REPLICA_START_S for start_s in updates_s for turn in (0, 1)]
        replicas = {}
        for number, start_s in enumerate(starts_s):
            replaced_s = starts_s[number + 2] + _REPLICA_START_S if number + 2 < len(starts_s) else math.inf
            if start_s <= now_s < replaced_s:
                replicas[number] = "starting" if now_s < start_s + _REPLICA_START_S else "serving"
            elif replaced_s <= now_s < replaced_s + 10:
                replicas[number] = "gone"
        return replicas

    def _gateway_s(self, true_s):
        steps_s = sum(each.amount for each in self._plan.active("sender_clock", true_s, self.name))
        return round(START_S + true_s + self._plan.skews_s[self.name] + steps_s, 3)

    def _request(self, breach):
        random, self._count = self._random, self._count + 1
        request = {"id": f"{self.name}-{self._count}", "pool": self.name, "source": "gateway", "status": "ok"}
        request |= {"tenant": random.choice("aabc"), "input_tokens": int(random.lognormvariate(6, 0.7))}
        first_ms = random.uniform(80, 400) + 4000 * (breach == "slow")
        if self.name == "embeddings":
            request |= {"output_tokens": 0, "duration_ms": first_ms}
        else:
            tokens = 0 if random.random() < 0.03 else min(1000, int(random.lognormvariate(5, 0.6)))
            request |= {"output_tokens": tokens, "ttft_ms": first_ms, "duration_ms": first_ms + 25 * tokens}
        if breach in _BREACH_STATUS and random.random() < 0.6:
            return request | {"status": _BREACH_STATUS[breach], "output_tokens": 0, "ttft_ms": None, "duration_ms": 20}
        if random.random() < 0.04:  # the user hangs up before the first token
            return request | {"status": "cancelled", "output_tokens": 0, "ttft_ms": None, "duration_ms": 60}
        return request
