# Completion of `git ckpt` in zsh, after compinit. zsh's own completion of git calls _git-ckpt.
#   eval "$(git ckpt completion zsh)"

_git-ckpt() {
    local line at=${words[(i)(ckpt|*git-ckpt)]}
    local -a candidates
    (( at < CURRENT )) || at=1
    for line in ${(f)"$(command git ckpt completion -- "${(@Q)words[at+1,CURRENT]}" 2>/dev/null)"}; do
        if [[ $line == :files* ]]; then
            _files
            return
        fi
        candidates+=("${${line%%$'\t'*}//:/\\:}:${line#*$'\t'}")
    done
    _describe -t ckpt 'git ckpt' candidates
}

(( ! $+functions[compdef] )) || compdef _git-ckpt git-ckpt
