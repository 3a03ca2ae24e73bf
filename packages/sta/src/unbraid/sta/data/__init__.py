"""From a user's footage to clips, and which of them are held out."""
