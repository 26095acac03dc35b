from selfinstruct.methods.compression.training import Teacher as Teacher  # MOVED
from selfinstruct.methods.compression.training import divergence as divergence  # MOVED
