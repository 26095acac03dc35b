from selfinstruct.tasks.answers.spans import after_thinking as after_thinking  # MOVED
from selfinstruct.tasks.answers.spans import is_thinking as is_thinking  # MOVED
from selfinstruct.tasks.answers.spans import without_open_thinking as without_open_thinking  # MOVED
