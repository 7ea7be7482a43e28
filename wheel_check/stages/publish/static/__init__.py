"""The static index: plain files and pages, in a folder or on S3. docs/static-index.md describes its layout."""
