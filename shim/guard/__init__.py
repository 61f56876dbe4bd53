"""What to hold, repair, retry or tell. No aiohttp."""
