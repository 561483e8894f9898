"""The conditional VAE and the conditional flow. Lightning loads only when one of them is fitted."""

from plicca.neural.flow import ConditionalFlow
from plicca.neural.optimizer import ProximalGradient
from plicca.neural.plain import PlainVAE
from plicca.neural.vae import ConditionalVAE

__all__ = ["ConditionalFlow", "ConditionalVAE", "PlainVAE", "ProximalGradient"]
