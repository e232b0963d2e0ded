"""The state that the controller and every feature share."""
