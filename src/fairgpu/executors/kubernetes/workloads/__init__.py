"""Schedule the pods that other tools make, such as Jobs and Ray clusters. Read model.py first."""
