from selfinstruct.analysis.intervals import DISAGREEMENT as DISAGREEMENT  # MOVED
from selfinstruct.analysis.intervals import DRAW_DEVIATION as DRAW_DEVIATION  # MOVED
from selfinstruct.analysis.intervals import detectable_difference as detectable_difference  # MOVED
