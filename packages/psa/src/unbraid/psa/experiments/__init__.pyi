from ._demo import demo as demo
from ._reproduce import reproduce as reproduce
