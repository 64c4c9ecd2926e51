# kernelstudy holds locks that die with their process, and every stage is safe to start again.
nolock: true
rerun-incomplete: true
rerun-triggers: [mtime]
drop-metadata: true
scheduler: greedy
quiet: [host]
