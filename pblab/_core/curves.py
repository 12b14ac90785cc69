"""Releases up to 0.3 pickled `Curves` under this module's name. Only pickle imports it."""

import pkgutil

Curves = pkgutil.resolve_name("pblab:Curves")
