"""DICOM, NIfTI and NumPy data: values in units of their own, which only a model or a preprocessing can interpret."""
