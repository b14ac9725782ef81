"""Transcripts of the protocol: checking a server against one, replaying one, recording one."""
