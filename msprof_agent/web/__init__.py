"""The web page, the typed payloads that it draws, and the report as one file.

The page in `page/` does no analysis. Whatever it shows is worked out here, or below.
"""
