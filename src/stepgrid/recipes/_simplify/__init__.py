"""Learning to simplify paragraphs with no examples of it, by k-SCST."""
