-- The options, at their defaults until `setup` changes them.
return {
  cmd = { "pi-rpc" },
  width = 72,
  bell = true,
}
