fn get_pins(session) { if session.watched { ["Never push to main."] } else { ["Never push to main.", "Save a note.", " "] } }
