"""Methods that the user brings: functions, classes of Captum or pytorch-grad-cam, and saved maps."""
