from selfinstruct.methods.compression.artefacts import ArtefactSpec as ArtefactSpec  # MOVED
from selfinstruct.methods.compression.artefacts import artefact_spec as artefact_spec  # MOVED
from selfinstruct.methods.compression.artefacts import verified_checksum as verified_checksum  # MOVED
