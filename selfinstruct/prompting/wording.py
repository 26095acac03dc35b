from selfinstruct.prompting.template import PromptTemplate as Wording  # MOVED  # noqa
from selfinstruct.prompting.template import PromptTemplates as Wordings  # MOVED  # noqa
from selfinstruct.prompting.template import template_text as template_text  # MOVED  # noqa
from selfinstruct.prompting.template import shipped_hashes as shipped_hashes  # MOVED  # noqa
