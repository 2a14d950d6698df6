# Completion of `git ckpt` in zsh, after compinit. zsh's own completion of git calls _git-ckpt.
#   eval "$(git ckpt completion zsh)"

_git-ckpt() {
    local line at=${words[(i)(ckpt|*git-ckpt)]}
    local -a candidates places
    (( at < CURRENT )) || at=1
    # zsh's completion of git keeps its options in opt_args.
    [[ -z ${opt_args[-C]-} ]] || places=(-C "${${(Q)opt_args[-C]}/#\~/$HOME}")
    for line in ${(f)"$(command git $places ckpt completion -- "${(@Q)words[at+1,CURRENT]}" 2>/dev/null)"}; do
        if [[ $line == :files* ]]; then
            _files
            return
        fi
        candidates+=("${${line%%$'\t'*}//:/\\:}:${line#*$'\t'}")
    done
    _describe -t ckpt 'git ckpt' candidates
}

(( ! $+functions[compdef] )) || compdef _git-ckpt git-ckpt
