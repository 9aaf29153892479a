"""Patient, room and panel coordinates. Every axis sign lives here."""
