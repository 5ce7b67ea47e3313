"""The shim with graphs: as on a GPU, recorded launches run only when they are replayed."""

from . import SimtBackend


class GraphBackend(SimtBackend):
    name = "graphs"
    recorded = None  # the launches of the graph being recorded
    made = 0  # graphs

    def bind(self, name, geometry, *arguments):
        launch = super().bind(name, geometry, *arguments)

        def launch_or_record(*more):
            if GraphBackend.recorded is None:
                return launch(*more)
            GraphBackend.recorded.append((launch, more))

        return launch_or_record

    def record(self, work):
        GraphBackend.recorded = launches = []
        GraphBackend.made += 1
        try:
            work()
        finally:
            GraphBackend.recorded = None
        return lambda: [launch(*more) for launch, more in launches]

    def assign(self, target, source):
        assert GraphBackend.recorded is None, "a copy cannot be recorded"
        super().assign(target, source)

    def to_host(self, array):
        assert GraphBackend.recorded is None, "a wait cannot be recorded"
        return array.copy()
