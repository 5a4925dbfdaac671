"""The sandbox service: makes boxes, and carries tool calls to the hand inside each. It keeps no state."""
