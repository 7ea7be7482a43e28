"""The destination: reading it, rehearsing the upload, and uploading."""
