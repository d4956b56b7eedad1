vector[$n] ll$s = -log1p_exp($sign .* $eta1);
