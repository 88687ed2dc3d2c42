"""From a recording to its words and their times, with Whisper's tokens and rules."""
