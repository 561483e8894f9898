"""Simulators with known truth."""

from plicca.datasets.cortex import Cortex as Cortex
from plicca.datasets.cortex import make_cortex as make_cortex
from plicca.datasets.fragments import Fragments as Fragments
from plicca.datasets.fragments import make_fragments as make_fragments
from plicca.datasets.networks import Network as Network
from plicca.datasets.networks import make_network as make_network
from plicca.datasets.processes import Process as Process
from plicca.datasets.processes import make_process as make_process
from plicca.datasets.rings import Rings as Rings
from plicca.datasets.rings import make_rings as make_rings
from plicca.datasets.spd_curves import SPDCurves as SPDCurves
from plicca.datasets.spd_curves import make_spd_curves as make_spd_curves
from plicca.datasets.studies import Study as Study
from plicca.datasets.studies import make_study as make_study
