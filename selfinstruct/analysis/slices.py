from selfinstruct.analysis.effects import SliceRow as SliceRow  # MOVED
from selfinstruct.analysis.effects import slice_rows as slice_rows  # MOVED
