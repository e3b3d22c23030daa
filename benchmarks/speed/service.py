"""The service, with its journal on and 1,000 HMM entities, beside a paho echo that infers nothing."""

from benchmarks.speed.measure import Row
from benchmarks.speed.traffic import cost, loop, service, workload


def rows(data):
    # A short backlog suits paho: it slows as its messages in flight pile up, and drops those past 65,535.
    echo = cost(loop, workload(10_000))
    for each, count, target in ((1, 100_000, 1), (100, 8000, 5)):
        ours = cost(service, workload(count, readings_each=each))
        work, broker = f"Service, a reading, {each} to a message", ours.broker / each
        yield Row(work, ours.wall / each, "paho echo", echo.wall, target, "the broker's time", broker)
        yield Row("The same, in processor time", ours.own / each, "paho echo", echo.own, target)
