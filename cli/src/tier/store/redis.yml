# What Redis gives a script, for the linter.
base: lua51
globals:
  KEYS: {any: true}
  ARGV: {any: true}
  redis.call:
    args: [{type: string}, {type: "...", required: false}]
