"""What can be told only from several calls: which is the same request again, and which go together."""
