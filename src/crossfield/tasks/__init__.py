"""What is predicted: each task's truth, its calibration and its figures."""
