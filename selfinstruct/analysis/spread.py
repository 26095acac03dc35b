from selfinstruct.analysis.intervals import Draws as Draws  # MOVED
from selfinstruct.analysis.intervals import Scores as Scores  # MOVED
from selfinstruct.analysis.intervals import Spread as Spread  # MOVED
